import { join } from 'node:path'

export const reportName = 'failed-records.jsonl'

/** Where everything is in an output folder. */
export class OutputPaths {
  readonly report: string
  readonly origins: string
  /** This folder exists only while a run is unfinished. */
  readonly state: string
  readonly progress: string
  /** Becomes the report. */
  readonly failures: string

  constructor(readonly folder: string) {
    this.report = join(folder, reportName)
    this.origins = join(folder, '.ortserve-outputs.jsonl')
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

  /** Numbered as by `cp --backup=numbered`. */
  backup(name: string, number: number): string {
    return `${this.finished(name)}.~${number}~`
  }
}

/** The three endings above. */
export const outputEnding = /\.out(\.part|\.~\d+~)?$/
