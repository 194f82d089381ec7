# asm volatile("ld.acquire ..." : "=l"(v) : "l"(p) : "memory") becomes ptx_ld(".acquire ...", v, p).
/asm volatile\("[a-z]/ {
  s/ *:+ *"memory"\)/)/
  s/ *[:,]+ *"=?[lr]"\(([^)]*)\)/, \1/g
  s/asm volatile\("([a-z]+)/ptx_\1("/
}
s/asm\("ld\.global\.v4\.f32 .*/v = *(const float4*)p;/
s/^ *__shared__ .* (\w+);/& spoil(\1);/
s/^#define RB_OFFSET\(T, field\) .*/#define RB_OFFSET __builtin_offsetof/
# These name a GPU's registers, and only restrain its compiler.
/asm\("" : "\+[df]"/d
# Idle blocks must soon leave the cores to those with work.
s/(kEagerPolls = )1 << 16/\164/
