#pragma once

#include "device/device.h"
#include "skewline/tensor.h"

// A state is seldom read before it goes back to the device that made it, so it need not leave that.
namespace skewline {

/// Makes a tensor for the host of a value on the `provider`, and downloads it only if that is read.
Datum download_lazily(const Datum& value, const Provider& provider);

/// The value behind such a tensor, if that is unread and from this provider.
std::optional<Datum> still_on_device(const Datum& lazy, const Provider& provider);

}  // namespace skewline
