/** One line of the report. */
export interface Finding {
  /** `absent` is something optional that is not there. Only `fail` would stop the server. */
  readonly status: 'ok' | 'absent' | 'warn' | 'fail'
  readonly topic: string
  /** What works, or how to mend it. */
  readonly text: string
}

export function formatFinding({ status, topic, text }: Finding): string {
  return `${status.padEnd(8)}${topic.padEnd(12)} ${text}`
}
