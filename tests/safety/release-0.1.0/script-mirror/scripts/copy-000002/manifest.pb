
out/checkpoint-2
/step•…ŽÍ·ŒŒû%‡}ˆý•…ŽÍ·ŒŒû 