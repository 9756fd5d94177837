# Makes a folder of CUTLASS headers look like the checkout that the engine would clone.
set(CUTLASS_DIR "${CMAKE_CURRENT_SOURCE_DIR}" CACHE PATH "" FORCE)
set(CUTLASS_INCLUDE_DIR "${CUTLASS_DIR}/include" CACHE PATH "" FORCE)
set(CUTLASS_TOOLS_UTIL_INCLUDE_DIR "${CUTLASS_DIR}/tools/util/include" CACHE PATH "" FORCE)
