/** One item of the doctor's report. */
export interface Finding {
  /** `absent` is something optional that is not there. Only `fail` would stop the server. */
  readonly status: 'ok' | 'absent' | 'warn' | 'fail'
  readonly topic: string
  /** What works, or how to fix it. */
  readonly text: string
  /** Further lines. */
  readonly details: readonly string[]
}

/** Makes a finding of one status. A check that takes one can be told how bad its failure is. */
export type Severity = (topic: string, text: string, details?: readonly string[]) => Finding

function severity(status: Finding['status']): Severity {
  return (topic, text, details = []) => ({ status, topic, text, details })
}

export const ok = severity('ok')
export const absent = severity('absent')
export const warn = severity('warn')
export const fail = severity('fail')

export function formatFinding({ status, topic, text, details }: Finding): string {
  const head = `${status.padEnd(8)}${topic.padEnd(12)} `
  return head + [text, ...details].join(`\n${' '.repeat(head.length + 2)}`)
}
