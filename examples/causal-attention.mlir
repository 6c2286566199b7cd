// softmax(q k^T + causal mask) v on 2,048 tokens. Untiled, the scores take 16 MiB.
!tokens = tensor<2048x64xf32>
!scores = tensor<2048x2048xf32>
func.func @main(%q: !tokens, %k: !tokens, %v: !tokens) -> !tokens {
  %kt = tile.transpose %k {perm = array<i64: 1, 0>} : (!tokens) -> tensor<64x2048xf32>
  %scores = tile.matmul %q, %kt : (!tokens, tensor<64x2048xf32>) -> !scores
  %empty = tensor.empty() : !scores
  %hidden = arith.constant 0xFF800000 : f32
  %masked = linalg.map ins(%scores : !scores) outs(%empty : !scores) (%score: f32, %out: f32) {
    %row = linalg.index 0 : index
    %key = linalg.index 1 : index
    %seen = arith.cmpi sle, %key, %row : index
    %chosen = arith.select %seen, %score, %hidden : f32
    linalg.yield %chosen : f32
  }
  %weights = linalg.softmax dimension(1) ins(%masked : !scores) outs(%empty : !scores) -> !scores
  %out = tile.matmul %weights, %v : (!scores, !tokens) -> !tokens
  return %out : !tokens
}
