/** `npm test` runs each random search at scale 1, and test/long/ runs it again at a larger one. */
export function scaled(count) {
  return Math.ceil(count * Number(process.env.FUZZ_SCALE ?? 1))
}

export const isLongRun = scaled(1) > 1

/** Every third of a long list of like cases, or at a larger scale all of them. */
export function someOf(cases) {
  return isLongRun ? cases : cases.filter((_, at) => at % 3 === 0)
}
