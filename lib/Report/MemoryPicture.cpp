// Live memory as an SVG picture: a stack of areas, one for each kind of value.
#include "lib/Report/LiveMemory.h"

#include "lib/Report/Units.h"
#include "runtime/core/Errors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

namespace gradfuse {
namespace {

constexpr int64_t kWidth = 960, kLeft = 90, kRight = 940;
constexpr int64_t kTop = 70, kBottom = 330, kLineHeight = 20, kLetterWidth = 8;

struct Layer {
  const char *name, *colour;
};
/// By `LiveMemory::Kind`, in colours that the colour-blind can tell apart.
constexpr std::array<Layer, LiveMemory::kKinds> kLayers = {
    {{"inputs", "#bbbbbb"},
     {"saved values", "#4477aa"},
     {"results and cotangents", "#228833"},
     {"gradients", "#ee6677"},
     {"scratch", "#ccbb44"}}};

/// Names come from the user, and need not even be UTF-8.
std::string escape(const std::string &name) {
  using Json = nlohmann::json;
  const auto valid =
      Json::parse(
          Json(name).dump(-1, ' ', false, Json::error_handler_t::replace))
          .get<std::string>();
  std::string text;
  for (const char c : valid) {
    if (c == '&' || c == '<' || c == '>')
      text += concatText("&#", int{c}, ";");
    else
      text += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return text;
}

std::string drawText(int64_t x, int64_t y, const std::string &text,
                     const char *anchor = "start") {
  return concatText("<text x='", x, "' y='", y, "' text-anchor='", anchor, "'>",
                    escape(text), "</text>\n");
}

std::string drawSwatch(int64_t x, int64_t y, const char *colour) {
  return concatText("<rect x='", x, "' y='", y - 10,
                    "' width='11' height='11' fill='", colour, "'/>\n");
}

std::string drawLine(int64_t x1, int64_t y1, int64_t x2, int64_t y2) {
  return concatText("<path d='M", x1, " ", y1, "L", x2, " ", y2,
                    "' stroke='black' stroke-dasharray='3 3'/>\n");
}

class Chart {
public:
  explicit Chart(const LiveMemory &memory)
      : memory(memory), peak(memory.totals[memory.peak]) {}

  std::string draw() const {
    std::string svg;
    // Each area reaches the axis, so the higher ones go behind.
    for (size_t kind = kLayers.size(); kind-- > 0;)
      svg += drawArea(kind);
    for (const int64_t bytes : {int64_t{0}, peak / 2, peak})
      svg += drawText(kLeft - 8, getY(bytes) + 4, asBytes(bytes), "end");
    const int64_t turn = getX(memory.firstBackward);
    svg += drawText((kLeft + turn) / 2, kBottom + 18, "forward", "middle");
    if (memory.firstBackward < memory.totals.size())
      svg += drawLine(turn, kTop, turn, kBottom + 18) +
             drawText((turn + kRight) / 2, kBottom + 18, "backward", "middle");
    const int64_t top = (getX(memory.peak) + getX(memory.peak + 1)) / 2;
    return svg + drawText(top, kTop - 4, "▼", "middle");
  }

private:
  int64_t getX(size_t launch) const {
    return kLeft + (kRight - kLeft) * launch / memory.totals.size();
  }

  int64_t getY(int64_t bytes) const {
    const double share = peak ? static_cast<double>(bytes) / peak : 0;
    return kBottom - static_cast<int64_t>(share * (kBottom - kTop));
  }

  std::string drawArea(size_t kind) const {
    std::string path = concatText("M", kLeft, " ", kBottom);
    int64_t y = kBottom;
    for (size_t at = 0; at < memory.bytes.size(); ++at) {
      int64_t bytes = 0;
      for (size_t below = 0; below <= kind; ++below)
        bytes += memory.bytes[at][below];
      // Launches that share a column of pixels show their highest.
      y = std::min(y, getY(bytes));
      if (getX(at + 1) > getX(at))
        path += concatText("V", std::exchange(y, kBottom), "H", getX(at + 1));
    }
    return concatText("<path d='", path, "V", kBottom, "Z' fill='",
                      kLayers[kind].colour, "'/>\n");
  }

  const LiveMemory &memory;
  const int64_t peak;
};

std::string drawLegend() {
  std::string svg;
  int64_t x = kLeft;
  for (const auto &[name, colour] : kLayers) {
    svg += drawSwatch(x, 44, colour) + drawText(x + 16, 44, name);
    x += 32 + kLetterWidth * std::string_view(name).size();
  }
  return svg;
}

} // namespace

std::string drawLiveMemory(const plan::PlanData &plan, const Costs &costs) {
  std::string title = concatText("Live memory of @", plan.name);
  if (!costs.tokens.empty())
    title += concatText(" with ", spellSizes(costs.tokens), " tokens");
  std::string svg;
  int64_t y = 22;
  size_t longestLine = 0;
  if (costs.launches.empty()) {
    svg = drawText(kLeft, y, title + ": nothing is launched");
  } else {
    const LiveMemory memory(plan, costs);
    svg = drawText(kLeft, y, title + ": " + memory.headline) + drawLegend() +
          Chart(memory).draw();
    longestLine = title.size() + memory.headline.size();
    y = kBottom + 2 * kLineHeight + 8;
    svg += drawText(kLeft, y, "At the peak:");
    for (const auto &[label, bytes, kind] : memory.largest) {
      y += kLineHeight;
      longestLine = std::max(longestLine, label.size());
      svg += drawText(kLeft - 8, y, asBytes(bytes), "end") +
             drawText(kLeft + 16, y, label);
      if (kind != LiveMemory::kKinds)
        svg += drawSwatch(kLeft, y, kLayers[kind].colour);
    }
  }
  const int64_t width =
      std::max<int64_t>(kWidth, kLeft + 32 + kLetterWidth * longestLine);
  return concatText("<svg xmlns='http://www.w3.org/2000/svg' width='", width,
                    "' height='", y + kLineHeight,
                    "' font-family='sans-serif' font-size='13'>\n"
                    "<rect width='100%' height='100%' fill='white'/>\n",
                    svg, "</svg>\n");
}

} // namespace gradfuse
