#pragma once

#include <stdexcept>

namespace skewline {

/// The base of everything that Skewline throws on purpose.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A model cannot be read, or is not valid.
class ModelError : public Error {
 public:
  using Error::Error;
};

/// A request does not suit the model. The session stays usable.
class InputError : public Error {
 public:
  using Error::Error;
};

/// An option is malformed, or contradicts another.
class OptionError : public Error {
 public:
  using Error::Error;
};

}  // namespace skewline
