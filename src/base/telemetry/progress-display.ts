// Shows downloads and conversions: as a bar on a terminal, and elsewhere in the log.
import type { Logger } from '../core/logger.js'
import type { Progress } from '../core/progress.js'
import { formatBytes } from '../formats/messages.js'

const barWidth = 24

const words = {
  download: ['Downloading', 'Downloaded'],
  build: ['Building the graph of', 'Built the graph of'],
  export: ['Exporting', 'Exported'],
  quantize: ['Quantizing', 'Quantized'],
} as const

/** With no full stop. */
export function describeProgress(progress: Progress): string {
  const { name, done, hasFailed } = progress
  const [during, after] = words['conversion' in progress ? progress.conversion : 'download']
  const verb = hasFailed ? `Stopped ${during.toLowerCase()}` : done ? after : during
  return `${verb} ${name}${done && 'conversion' in progress ? '' : `: ${amountOf(progress)}`}`
}

function amountOf(progress: Progress): string {
  if ('conversion' in progress) return `${Math.floor(progress.share * 100)}%`
  const { receivedBytes, totalBytes, done } = progress
  return formatBytes(receivedBytes) + (totalBytes && !done ? ` of ${formatBytes(totalBytes)}` : '')
}

export function createProgressDisplay(logger: Logger): (progress: Progress) => void {
  const isTerminal = process.stdout.isTTY
  const intervalMs = isTerminal ? 100 : 2000
  let shownAt = isTerminal ? Number.NEGATIVE_INFINITY : undefined
  return (progress) => {
    const { name, done } = progress
    const now = performance.now()
    shownAt ??= now
    const isConversion = 'conversion' in progress
    // A conversion may say nothing more for a long time.
    const isStart = isConversion && progress.share === 0
    if (!done && !isStart && now - shownAt < intervalMs) return
    shownAt = isTerminal || !done ? now : undefined
    if (isTerminal) process.stdout.write('\r\x1b[K')
    if (done || !isTerminal) return logger.info(`${describeProgress(progress)}.`)
    const share = isConversion
      ? progress.share
      : progress.receivedBytes / (progress.totalBytes || Infinity)
    const bar = '='.repeat(Math.min(barWidth, Math.round(barWidth * share))).padEnd(barWidth)
    const label = isConversion ? describeProgress(progress) : `${amountOf(progress)} ${name}`
    const line = `[${bar}] ${label.replace(/\p{Cc}/gu, ' ')}`
    process.stdout.write(line.slice(0, (process.stdout.columns || 80) - 1))
  }
}
