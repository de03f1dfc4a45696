#pragma once

/// The whole `skewline` command. It lives in the shared library, so that the program is no second copy of
/// that.
extern "C" [[gnu::visibility("default")]] int skewline_main(int argc, char** argv);
