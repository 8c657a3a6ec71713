// What the server asks of the process that quantizes.
export interface QuantizeJob {
  readonly graphs: readonly string[]
  /** The folder of their recorded inputs. */
  readonly inputs: string
  /** The folder for the new graphs, which keep their names. */
  readonly output: string
  readonly threads: number
}

/** An entry of a quantized graph's metadata. */
export const int8Mark = ['ortserve.precision', 'int8'] as const

/** Names what is cached and stored. Raise it when the same model and samples give another graph. */
export const quantizerVersion = 1
