# cmake -S . -B build -Daotc_DIR="$(aotc config --cmake-dir)"
# cmake --build build
cmake_minimum_required(VERSION 3.16)
project(predict LANGUAGES CXX)

find_package(aotc CONFIG REQUIRED)

add_executable(predict predict.cpp)
target_compile_features(predict PRIVATE cxx_std_17)
target_link_libraries(predict PRIVATE aotc::aotc)
