import type { BenchOptions } from '../figures.js'
import type { Contender, Tuning } from './contender.js'
import type { Entry } from './results.js'
import type { Subject } from './subjects.js'

/** One work, about to be measured. */
export interface Trial extends BenchOptions {
  readonly subject: Subject
  readonly entrants: readonly Entrant[]
  /** Adds a row to the results for something that is not a server. */
  addEntry(name: string, title: string): Entry
}

export interface Entrant {
  readonly contender: Contender
  readonly tuning: Tuning
  readonly entry: Entry
}
