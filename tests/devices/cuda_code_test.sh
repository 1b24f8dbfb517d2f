#!/usr/bin/env bash
# usage: cuda_code_test.sh KERNEL_FOLDER NVCC [OPTION...]
set -euo pipefail

kernels=$1
nvcc=("${@:2}" -arch=sm_80)
scratch=$(mktemp -d)
trap 'rm -rf -- "$scratch"' EXIT

# Kernels that are bound by memory must both load and store whole packs. Those that write only
# sums or a few values, or serve ragged channels, need not.
for name in attention_softmax batch_norm batch_norm_gradient elementwise embedding functions gate \
  layer_norm layer_norm_gradient losses pixels pools rotary softmax updates upsample; do
  "${nvcc[@]}" -ptx "$kernels/$name.cu" -o "$scratch/$name.ptx"
  awk '
    /\.entry/ && !/plan_update|moments|sums|slices|statistics|blend|erase|Ragged|seed|sort|merge|starts/ {
      kernel = $NF; wide[kernel] = ""
    }
    /^}/ { kernel = "" }
    kernel && /ld\.global[.a-z]*\.v4/ { wide[kernel] = wide[kernel] " load" }
    kernel && /st\.global[.a-z]*\.v4/ { wide[kernel] = wide[kernel] " store" }
    END {
      for (each in wide) {
        ++count
        if (wide[each] !~ /load/ || wide[each] !~ /store/) { print "narrow accesses:", each; ++bad }
      }
      exit bad > 0 || count == 0
    }' "$scratch/$name.ptx"
done

# Neither nvcc nor ptxas may fuse a product with a sum, since it would in some copies of a formula
# and not in others. In PTX, ptxas may fuse those that name no rounding.
cat >"$scratch/contract.cu" <<'END'
__global__ void contract(float* values) { values[0] = values[1] * values[2] + values[3]; }
END
"${nvcc[@]}" -ptx "$scratch/contract.cu" -o "$scratch/contract.ptx"
if ! grep -q 'mul\.rn\.f32' "$scratch/contract.ptx" ||
  grep -E '\s(mul|add|sub)\.f32' "$scratch/updates.ptx"; then
  echo "products and sums may be fused; kernels need --fmad=false"
  exit 1
fi

# The build's options must refuse a kernel that has more values than registers.
cat >"$scratch/spill.cu" <<'END'
__global__ void __launch_bounds__(1024, 2) spill(float* values, int rounds) {
  float held[64];
#pragma unroll
  for (int k = 0; k < 64; ++k) held[k] = values[k * rounds + threadIdx.x];
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int k = 0; k < 64; ++k) held[k] *= held[(k + 7) % 64];
  }
#pragma unroll
  for (int k = 0; k < 64; ++k) values[k * rounds + threadIdx.x] = held[k];
}
END
if "${nvcc[@]}" -cubin "$scratch/spill.cu" -o "$scratch/spill.cubin" 2>"$scratch/errors"; then
  echo "a register spill did not fail the build"
  exit 1
fi
grep spilled "$scratch/errors"
