export interface BenchOptions {
  readonly rounds: number
  readonly seconds: number
  /** For models, logs and wrk's scripts. */
  readonly folder: string
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b)
  const middle = (sorted.length - 1) / 2
  return ((sorted[Math.floor(middle)] ?? 0) + (sorted[Math.ceil(middle)] ?? 0)) / 2
}

export function percentile(values: readonly number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) * share)] ?? 0
}

/** The median, and the range in brackets. */
export function summary(values: readonly number[], decimals: number): string {
  const format = (value: number): string =>
    value.toLocaleString('en', { minimumFractionDigits: decimals, maximumFractionDigits: decimals })
  return `${format(median(values))} (${format(Math.min(...values))}-${format(Math.max(...values))})`
}

export function printHeader(...cells: readonly string[]): void {
  console.log(`\n| ${cells.join(' | ')} |\n${'|---'.repeat(cells.length)}|`)
}

/** The last cell is the target. Missing it makes the benchmark fail. */
export function printRow(cells: readonly string[], isMet: boolean): void {
  console.log(`| ${cells.join(' | ')}${isMet ? '' : ', missed'} |`)
  if (!isMet) process.exitCode = 1
}
