/** One item of the report. */
export interface Finding {
  /** `absent` is something optional that is not there. Only `fail` would stop the server. */
  readonly status: 'ok' | 'absent' | 'warn' | 'fail'
  readonly topic: string
  /** What works, or how to mend it. */
  readonly text: string
  /** Further lines. */
  readonly details?: readonly string[]
}

export type Verdict = Omit<Finding, 'topic'>

export function formatFinding({ status, topic, text, details = [] }: Finding): string {
  const head = `${status.padEnd(8)}${topic.padEnd(12)} `
  return head + [text, ...details].join(`\n${' '.repeat(head.length + 2)}`)
}
