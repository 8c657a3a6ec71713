/** Small JSON records that outlast the server: battles, the response log and deployments. */
export interface RecordStore {
  get<Value>(address: Address<Value>): Promise<Value | undefined>
  list<Value>(collection: string): Promise<Value[]>
  /**
   * Nobody else changes these records meanwhile. What `change` sets is durable once this resolves,
   * and nothing is stored if it throws.
   */
  transact<Result>(
    addresses: readonly Address<unknown>[],
    change: (records: Records) => Result,
  ): Promise<Result>
  close(): Promise<void>
}

export interface Address<Value> {
  readonly collection: string
  readonly key: string
  /** Never set. It only carries the type. */
  readonly value?: Value
}

/** The records that a transaction has named. */
export interface Records {
  get<Value>(address: Address<Value>): Value | undefined
  set<Value>(address: Address<Value>, value: Value): void
}
