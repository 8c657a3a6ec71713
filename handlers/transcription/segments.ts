// Splits a window's tokens at their timestamps.

/** Times count timestamp steps from the window's start, and are undefined where the model gave none. */
export interface TokenSegment {
  readonly start: number | undefined
  readonly end: number | undefined
  readonly tokens: readonly number[]
}

export interface SplitWindow {
  readonly segments: readonly TokenSegment[]
  /** Set if the window ends within a segment, which the next window then starts with. */
  readonly resumeAt: number | undefined
}

/** `zero` is the first timestamp token. Two timestamps in a row end one segment and start the next. */
export function splitWindow(tokens: readonly number[], zero: number): SplitWindow {
  const isTime = (at: number): boolean => (tokens[at] ?? 0) >= zero
  const starts = [0, ...[...tokens.keys()].filter((at) => isTime(at - 1) && isTime(at))]
  const segments = starts.map((from, index) => {
    const to = starts[index + 1] ?? tokens.length
    const timeAt = (at: number) => (isTime(at) ? (tokens[at] as number) - zero : undefined)
    const end = to - 1 > from ? timeAt(to - 1) : undefined
    return { start: timeAt(from), end, tokens: tokens.slice(from, to) }
  })
  const resumeAt = segments.at(-1)?.end === undefined ? segments.at(-2)?.end : undefined
  // Resuming at 0 would read the same window for ever.
  return resumeAt
    ? { segments: segments.slice(0, -1), resumeAt }
    : { segments, resumeAt: undefined }
}
