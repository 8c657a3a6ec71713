/** Where one record is kept. `Value` is what JSON can hold. */
export interface Address<Value> {
  readonly shelf: string
  readonly key: string
  /** Never set. It only carries the type. */
  readonly value?: Value
}

/** The records that a transaction has named. */
export interface Records {
  get<Value>(address: Address<Value>): Value | undefined
  set<Value>(address: Address<Value>, value: Value): void
}

/** Small records that outlast the server: traffic weights, battles and deployments. */
export interface RecordStore {
  get<Value>(address: Address<Value>): Promise<Value | undefined>
  list<Value>(shelf: string): Promise<Value[]>
  /**
   * Nobody else changes these records meanwhile. What `change` sets is kept once this resolves, and
   * nothing is if it throws.
   */
  transact<Result>(
    addresses: readonly Address<unknown>[],
    change: (records: Records) => Result,
  ): Promise<Result>
  close(): Promise<void>
}
