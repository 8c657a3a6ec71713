import { join } from 'node:path'

/** Where everything is in an output folder. */
export class OutputPaths {
  readonly report: string
  /** This folder exists only while a run is unfinished. */
  readonly state: string
  readonly progress: string
  /** Becomes the report. */
  readonly failures: string

  constructor(readonly folder: string) {
    this.report = join(folder, 'failed-records.jsonl')
    this.state = join(folder, '.ortserve-transform')
    this.progress = join(this.state, 'progress.jsonl')
    this.failures = join(this.state, 'failures.jsonl')
  }

  finished(name: string): string {
    return join(this.folder, `${name}.out`)
  }

  unfinished(name: string): string {
    return `${this.finished(name)}.part`
  }
}
