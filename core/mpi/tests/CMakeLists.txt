# Shows that FindMPI finds an installed nemra.
cmake_minimum_required(VERSION 3.16)
project(finds_nemra C)
find_package(MPI REQUIRED)
add_executable(objects objects.c)
target_link_libraries(objects MPI::MPI_C)
