#pragma once

#include <string_view>

namespace skewline {

/// The mean and the variance of each sample's `groups` of channels, over all positions. The channels are on
/// `axis`, which is the second or the last, and with no `groups` each is its own. Both results have one
/// element for each sample and channel.
inline constexpr std::string_view kGroupMoments = "skewline.GroupMoments";

}  // namespace skewline
