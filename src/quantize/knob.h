#pragma once
#include <cstdlib>
inline double knob(const char* name, double value) { const char* given = std::getenv(name); return given ? std::atof(given) : value; }
