import type { CallLog } from './call-log.js'
import type { Client } from './client.js'
import type { Disk } from './disk.js'
import type { History } from './history.js'
import type { Load } from './load.js'
import type { Operator } from './operator.js'
import type { Random } from './random.js'
import type { Server } from './server.js'

/** The parts of a run, which faults and the audit act on. */
export interface ChaosContext {
  readonly server: Server
  readonly disk: Disk
  readonly operator: Operator
  readonly history: History
  readonly callLog: CallLog
  readonly load: Load
  /** Aborted by the first thing that the run cannot go on after. */
  readonly signal: AbortSignal
  newClient(): Client
}

/** Does one fault. Resolves once the server has recovered. */
export type Injection = (context: ChaosContext, random: Random) => Promise<unknown>
