#pragma once

#include "backends/ort/library.h"
#include "device/device.h"

namespace skewline::ort {

void append_provider(const Provider& provider, Ort::SessionOptions& options);

/// ONNX Runtime gives the CPU what a provider does not take. This throws if that is everything.
void require_work_for(const DeviceSpec& device, const Ort::Session& session);

/// Whether values can stay in its memory, and be copied on one thread while another runs, which ONNX Runtime
/// does not promise of all. The CPU's provider is taken for such a device.
bool keeps_values(const Provider& provider);

}  // namespace skewline::ort
