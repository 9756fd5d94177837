# Makes a folder of CUTLASS headers look like the checkout that the engine would clone.
set(CUTLASS_DIR "${CMAKE_CURRENT_SOURCE_DIR}" CACHE PATH "" FORCE)
set(CUTLASS_INCLUDE_DIR "${CUTLASS_DIR}/include" CACHE PATH "" FORCE)
set(CUTLASS_TOOLS_UTIL_INCLUDE_DIR "${CUTLASS_DIR}/tools/util/include" CACHE PATH "" FORCE)

# The official wheel has the examples' headers in one folder, and the MLA kernel looks in two.
set(_fmha "${CUTLASS_DIR}/examples/77_blackwell_fmha")
if(EXISTS "${CUTLASS_DIR}/examples/common/pow_2.hpp" AND NOT EXISTS "${_fmha}")
  file(COPY "${CUTLASS_DIR}/examples/common/pow_2.hpp" DESTINATION "${_fmha}/common")
endif()
