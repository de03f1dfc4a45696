#include "cli/main.h"

int main(int argc, char** argv) { return skewline_main(argc, argv); }
