cmake_minimum_required(VERSION 3.20)
set(CMAKE_CUDA_ARCHITECTURES 80)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
project(cuda_module LANGUAGES CXX CUDA)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(_core MODULE WITH_SOABI core.cu)
install(TARGETS _core DESTINATION cuda_module)
