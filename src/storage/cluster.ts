import type { Cancel } from '../base/core/clock.js'

/** The other servers that share this one's state. */
export interface Cluster {
  /** New at each start. */
  readonly replica: string
  /** Whether its lease holds, or may only have run out because the database was away. */
  isAlive(replica: string): Promise<boolean>
  /** Calls back after each heartbeat that reached the others. Must not throw. */
  onBeat(listener: () => void): Cancel
  /** The same, if the ledger's shelf has changed since `listener` last resolved. Calls never overlap. */
  follow(shelf: string, listener: () => Promise<void>): Cancel
}
