// Numbers, sizes and times as the console shows them.

type Figure = number | null | undefined

export const noValue = '–'

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 })
const brief = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 })
const day = new Intl.DateTimeFormat('en', { dateStyle: 'medium' })
const time = new Intl.DateTimeFormat('en', { timeStyle: 'medium', hourCycle: 'h23' })

export function formatNumber(value: Figure): string {
  if (typeof value !== 'number') return noValue
  return (Math.abs(value) >= 100 ? whole : brief).format(value)
}

export function formatPercent(percent: Figure): string {
  return typeof percent === 'number' ? `${formatNumber(percent)}%` : noValue
}

export function formatMs(ms: Figure): string {
  if (typeof ms !== 'number') return noValue
  if (ms < 1000) return `${formatNumber(Math.round(ms * 100) / 100)} ms`
  if (ms < 120_000) return `${formatNumber(ms / 1000)} s`
  return ms < 7_200_000 ? `${formatNumber(ms / 60_000)} min` : `${formatNumber(ms / 3_600_000)} h`
}

export function formatBytes(bytes: Figure): string {
  if (!bytes) return noValue
  const power = Math.min(3, Math.floor(Math.log10(bytes) / 3))
  return `${formatNumber(bytes / 1000 ** power)} ${['B', 'kB', 'MB', 'GB'][power]}`
}

export function formatTime(epochMs: number): string {
  return time.format(epochMs)
}

/** Today's date goes without saying. */
export function formatMoment(iso: string): string {
  const at = Date.parse(iso)
  return day.format(at) === day.format() ? formatTime(at) : `${day.format(at)}, ${formatTime(at)}`
}

export function counted(count: number, noun: string): string {
  return `${formatNumber(count)} ${noun}${count === 1 ? '' : 's'}`
}
