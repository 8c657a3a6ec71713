// The formats of TorchServe's log lines.
import type { MetricDefinition } from '../core/metrics.js'

/** A number as Java prints a double. */
export function javaNumber(value: number): string {
  const size = Math.abs(value)
  if (size === 0 || (size >= 1e-3 && size < 1e7))
    return Number.isInteger(value) ? `${value}.0` : String(value)
  return value
    .toExponential()
    .replace(/^(-?\d)e/, '$1.0e')
    .replace(/e\+?/, 'E')
}

/** `2026-12-25T17:55:31`, in local time. */
export function localSecond(epochMs: number): string {
  const offsetMs = new Date(epochMs).getTimezoneOffset() * 60_000
  return new Date(epochMs - offsetMs).toISOString().slice(0, 19)
}

/** Each pattern has what could end a line, and what could end that field. */
const unsafeIn = {
  message: /(?!\t)[\p{Cc}\p{Zl}\p{Zp}]/gu,
  thread: /[\p{Cc}\p{Z}]/gu,
  call: /[\p{Cc}\p{Zl}\p{Zp}"\\]/gu,
  name: /[\p{Cc}\p{Zl}\p{Zp}|,:]/gu,
  value: /[\p{Cc}\p{Zl}\p{Zp}|,]/gu,
  ids: /[\p{Cc}\p{Zl}\p{Zp}|:]/gu,
}

/** Percent-encodes whatever would let a client's or a handler's text forge a line or a field. */
export function asField(kind: keyof typeof unsafeIn, text: string): string {
  return text.replace(unsafeIn[kind], encodeURIComponent)
}

export function accessLine(peer: string, call: string, status: number, ms: number): string {
  // A Unix socket has no address, nor has a connection that has ended.
  const from = /:\d+$/.test(peer) ? asField('thread', peer) : '0.0.0.0:0'
  return `/${from} "${asField('call', call)}" ${status} ${Math.round(ms)}`
}

/** Lines of a model's metrics have `requestIds`, and those of the server's have none. */
export type MetricLine = (value: number, epochMs: number, requestIds?: string) => string

/** The last of `values` is the host's name, which has a field of its own. */
export function metricLine(
  { name, unit, dimensions }: MetricDefinition,
  values: readonly string[],
): MetricLine {
  const pairs = dimensions
    .slice(0, Math.max(0, Math.min(dimensions.length, values.length) - 1))
    .map(
      (label, position) => `${asField('name', label)}:${asField('value', values[position] ?? '')}`,
    )
  const start = `${asField('name', name)}.${asField('name', unit)}:`
  const middle = `|#${pairs.join(',')}|#hostname:${asField('value', values.at(-1) ?? '')}`
  return (value, epochMs, requestIds) => {
    const ids = requestIds === undefined ? '' : `,requestID:${asField('ids', requestIds) || 'null'}`
    return `${start}${javaNumber(value)}${middle}${ids},timestamp:${Math.floor(epochMs / 1000)}`
  }
}
