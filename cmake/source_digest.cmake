# Writes OUTPUT, a function that returns a digest of the C++ files under FOLDER, unless that is unchanged.
file(GLOB_RECURSE sources ${FOLDER}/*.cpp ${FOLDER}/*.h)
foreach(source IN LISTS sources)
  file(SHA1 ${source} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA1 digest "${digests}")
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
namespace skewline::compiled {
const char* source_digest() { return "@digest@"; }
}
]] @ONLY)
