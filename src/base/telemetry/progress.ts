import type { Logger } from '../core/logger.js'
import type { DownloadProgress } from '../core/progress.js'
import { formatBytes } from '../formats/bytes.js'

const barWidth = 24

/** Shows downloads as a bar on a terminal, and as an occasional log record elsewhere. */
export function createProgressDisplay(logger: Logger): (progress: DownloadProgress) => void {
  const isTerminal = process.stdout.isTTY
  const intervalMs = isTerminal ? 100 : 2000
  let shownAt = isTerminal ? Number.NEGATIVE_INFINITY : undefined
  return ({ name, receivedBytes, totalBytes, done, hasFailed }) => {
    const now = performance.now()
    shownAt ??= now
    if (!done && now - shownAt < intervalMs) return
    shownAt = isTerminal || !done ? now : undefined
    if (isTerminal) process.stdout.write('\r\x1b[K')
    const amount =
      formatBytes(receivedBytes) + (totalBytes && !done ? ` of ${formatBytes(totalBytes)}` : '')
    if (done || !isTerminal) {
      const ending = hasFailed ? 'Stopped downloading' : 'Downloaded'
      logger.info(`${done ? ending : 'Downloading'} ${name}: ${amount}.`)
      return
    }
    const filled = Math.min(
      barWidth,
      Math.round((barWidth * receivedBytes) / (totalBytes || Infinity)),
    )
    const line = `[${'='.repeat(filled).padEnd(barWidth)}] ${amount} ${name.replace(/\p{Cc}/gu, ' ')}`
    process.stdout.write(line.slice(0, (process.stdout.columns || 80) - 1))
  }
}
