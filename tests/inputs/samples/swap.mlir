#row = #ttg.blocked<{sizePerThread = [1], threadsPerWarp = [64], warpsPerCTA = [4], order = [0]}>
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, ttg.target = "hip:gfx942", "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @swap(%slots: tensor<256x!tt.ptr<f32>, #row>, %ticket: tensor<256xf32, #row>) {
    %old = tt.atomic_cas relaxed, gpu, %slots, %ticket, %ticket : (tensor<256x!tt.ptr<f32>, #row>, tensor<256xf32, #row>, tensor<256xf32, #row>) -> tensor<256xf32, #row>
    tt.return
  }
}
