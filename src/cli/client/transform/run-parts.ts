import type { OutputFolder } from './output-folder.js'
import type { Sender } from './sender.js'
import type { Tally } from './tally.js'

/** What the steps of a run work with. */
export interface RunParts {
  readonly sender: Sender
  readonly output: OutputFolder
  readonly tally: Tally
  readonly signal: AbortSignal
  /** The user's choice, which outranks a file's ending. */
  readonly contentType: string | undefined
}
