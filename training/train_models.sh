#!/usr/bin/env bash
# Trains the base and the small model side by side on one GPU. It needs no installation of this repository.
#
#   train_models.sh MINUTES OUTPUT_DIRECTORY [FIT_OPTION...]
#
# FIT_OPTIONs, such as --data, --lpips and --set, apply to both runs. TEACHER names weights for the small model to
# distill, and PYTHON the interpreter. Each run saves OUTPUT_DIRECTORY/MODEL/weights.safetensors every 500 updates,
# and appends to OUTPUT_DIRECTORY/MODEL/fit.log. The same command resumes both.
set -euo pipefail
if (($# < 2)); then
  echo "usage: $0 MINUTES OUTPUT_DIRECTORY [FIT_OPTION...]" >&2
  exit 2
fi
minutes=$1 output_directory=$2
shift 2
repository=$(cd "$(dirname "$0")/.." && pwd)
export PYTHONPATH=$repository:$repository/training${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-2} TORCHINDUCTOR_COMPILE_THREADS=${TORCHINDUCTOR_COMPILE_THREADS:-6}

fit=("${PYTHON:-python3}" -m evhdr_training fit)
base_options=(--recipe base --init shipped)
# The duty cycle leaves most of the GPU's time to the base model.
small_options=(--recipe small --set training.duty_cycle=0.62 ${TEACHER:+--teacher "$TEACHER"})
# One update of large crops. It fills the compiler's cache while the real run is compiling its small crops.
precompile_options=(
  --set data.large_share=1 --set data.tiles=1 --set training.validation=0
  --set training.epochs=1 --set training.sequences_per_epoch=1
)

scratch_directory=$(mktemp -d)
trap 'kill $(jobs -pr) 2>/dev/null || true; wait; rm -rf "$scratch_directory"' EXIT
declare -A process_ids
for model in base small; do
  declare -n options=${model}_options
  mkdir -p "$output_directory/$model"
  "${fit[@]}" "${options[@]}" "$@" --minutes "$minutes" -o "$output_directory/$model" \
    >>"$output_directory/$model/fit.log" 2>&1 &
  process_ids[$model]=$!
  "${fit[@]}" "${options[@]}" "$@" "${precompile_options[@]}" -o "$scratch_directory/$model" >/dev/null 2>&1 &
done

exit_status=0
for model in base small; do
  wait "${process_ids[$model]}" || exit_status=1
  tail -n 3 "$output_directory/$model/fit.log"
done
exit $exit_status
