// Gives a program the inputs and outputs that lowering expects with a calibration.
#pragma once

#include <string>

#include "exporter/program.h"
#include "lowering/quantize/calibration.h"

namespace aotc::packager {

/// The program then points into `calibration`.
void extendFor(const lowering::Calibration& calibration, exporter::Program& program);

/// Covers all of it, in hexadecimal.
std::string fingerprintOf(const lowering::Calibration& calibration);

}  // namespace aotc::packager
