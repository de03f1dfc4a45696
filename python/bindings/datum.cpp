#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/fail.h"
#include "bindings.h"
#include "ir/dtype.h"
#include "ir/tensor_storage.h"

namespace skewline::python {
namespace {

using OutputBytes = nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>;

/// The bytes of a dense array, which must outlive them. DLPack's exchange would cost a small request dear.
std::span<const std::byte> bytes_in(nb::handle array) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_SIMPLE) != 0) throw nb::python_error();
  const std::span bytes(static_cast<const std::byte*>(buffer.buf), static_cast<size_t>(buffer.len));
  PyBuffer_Release(&buffer);
  return bytes;
}

Datum numbers(std::string_view type, const Sizes& shape, nb::handle array, bool copy) {
  const std::span<const std::byte> bytes = bytes_in(array);
  const std::optional<DType> dtype = dtype_named(type);
  if (!dtype) fail<InputError>("ONNX has no element type {}", type);
  const Tensor view = Tensor::view(*dtype, shape, bytes.data());
  if (view.byte_size() != bytes.size()) fail<InputError>("{} bytes do not fill the shape", bytes.size());
  return copy ? view.clone() : view;
}

/// The array keeps the tensor alive, and is its only owner.
OutputBytes bytes_of(const Datum& datum) {
  auto* held = new Tensor(datum.tensor());
  const nb::capsule owner(held, [](void* tensor) noexcept { delete static_cast<Tensor*>(tensor); });
  return {held->mutable_bytes().data(), {held->byte_size()}, owner};
}

/// The array shares the elements with whoever else has them.
nb::ndarray<nb::numpy, const uint8_t, nb::ndim<1>> shared_bytes_of(const Datum& datum) {
  auto* held = new Tensor(datum.tensor());
  const nb::capsule owner(held, [](void* tensor) noexcept { delete static_cast<Tensor*>(tensor); });
  return {TensorStorage::aligned(*held), {held->byte_size()}, owner};
}

std::string_view kind_of(const Datum& datum) {
  return std::array{"none", "tensor", "sequence", "map"}.at(static_cast<size_t>(datum.kind()));
}

}  // namespace

void bind_datum(nb::module_& module) {
  nb::class_<Datum>(module, "Datum")
      .def(nb::init<>())
      .def_static("of_numbers", numbers)
      .def_static("of_strings",
                  [](Sizes shape, std::vector<std::string> strings) {
                    return Datum(Tensor::of_strings(std::move(shape), std::move(strings)));
                  })
      .def_static("of_sequence", Datum::sequence)
      .def_static("of_map", [](const Datum& keys,
                               const Datum& values) { return Datum::map(keys.tensor(), values.tensor()); })
      .def_prop_ro("kind", kind_of)
      .def_prop_ro("dtype", [](const Datum& datum) { return name_of(datum.tensor().dtype()); })
      .def_prop_ro("shape", [](const Datum& datum) { return datum.tensor().shape(); })
      .def("bytes", bytes_of)
      .def("shared_bytes", shared_bytes_of)
      .def("strings", [](const Datum& datum) { return datum.tensor().strings(); })
      .def("items", [](const Datum& datum) { return datum.items(); });
}

}  // namespace skewline::python
