#!/bin/sh
# Put a perf_analyzer that runs on Debian 12 in FOLDER, without root or a GPU:
#   benchmarks/speed/get_perf_analyzer.sh FOLDER
# The perf-analyzer package needs glibc 2.38, and on an older system pip installs an empty one.
# This takes the program from an older tritonclient, and its CUDA runtime from the embedded Triton.
set -eu
mkdir -p "$1"
cd "$1"
python -m pip download --quiet --no-deps tritonclient==2.51.0
python -m zipfile -e tritonclient-2.51.0-*.whl wheel
chmod +x wheel/tritonclient-2.51.0.data/data/bin/perf_analyzer
apt-get download libb64-0d
dpkg -x libb64-0d_*.deb debian
mkdir -p lib
cp debian/usr/lib/*/libb64.so.0d lib/
packages=$(python -c 'from h2ce.serve import runtime; print(runtime.embedded_triton().folder)')/../..
cp "$packages"/nvidia_pytriton.libs/libcudart-*.so.12* lib/libcudart.so.12

cat > perf_analyzer <<'SCRIPT'
#!/bin/sh
here=$(dirname "$0")
LD_LIBRARY_PATH="$here/lib" exec "$here"/wheel/tritonclient-*.data/data/bin/perf_analyzer "$@"
SCRIPT
chmod +x perf_analyzer
