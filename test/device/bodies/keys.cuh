struct Body {
  const int *keys;

  __device__ int key(int position) const { return keys[position]; }
};
