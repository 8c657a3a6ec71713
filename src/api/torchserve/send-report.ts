import type { Exchange } from '../http/exchange.js'
import type { Report } from './shared-calls.js'

export async function sendReport(exchange: Exchange, report: Promise<Report>): Promise<void> {
  const { text, isDone } = await report
  exchange.sendJson(isDone ? 200 : 202, { status: text })
}
