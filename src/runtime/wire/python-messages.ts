// What the server and a Python worker say to each other. A frame has two 32-bit lengths, then that
// much JSON, and then the bytes that the JSON divides up.

import type { Failure } from '../../base/core/errors.js'
import type { InferenceRequest, ReplyHead } from '../../base/core/inference.js'
import { sum } from '../../base/core/numbers.js'
import type { PythonSettings } from '../../base/core/python.js'
import type { BatchTiming } from '../../base/core/worker.js'
import type { ChunkReceipt, WorkerEvent, WorkerSpec } from './messages.js'

export const channelDescriptor = 3
/** What `main.py` exits with. */
export const tooOldExitCode = 78

/** Plain JSON would not tell 1 from 1.0, and would make every key a string. */
export type TypedValue =
  | string
  | boolean
  | null
  | readonly TypedValue[]
  | { readonly int: string }
  | { readonly float: string }
  | { readonly dict: readonly (readonly [TypedValue, TypedValue])[] }

/** All that a Python worker needs to load one model. */
export interface PythonSpec
  extends Pick<WorkerSpec, 'modelName' | 'modelDir' | 'decodeBodies' | 'maxResponseBytes'>,
    Pick<
      PythonSettings,
      'limitsImagePixels' | 'envelope' | 'variables' | 'sequenceHeaders' | 'metricDefinitions'
    > {
  /** As in a manifest: `MODULE[.py][:FUNCTION]`. */
  readonly handler: string
  /** Searched after the model's own. */
  readonly importFolders: readonly string[]
  readonly hasUninstalledRequirements: boolean
  readonly config: TypedValue
  readonly configFile: string | undefined
  /** For a model that has no manifest file. */
  readonly manifest: object | null
  readonly batchSize: number
  readonly gpuId: number | undefined
  readonly isContinuous: boolean
  readonly isAsync: boolean
}

/** Its bytes are those of its inputs, and then, if it has a `contentType`, its body. */
export interface PythonRequest extends Pick<InferenceRequest, 'id' | 'intent'> {
  readonly headers: Readonly<Record<string, string>>
  readonly inputs: readonly (readonly [name: string, length: number])[]
  readonly contentType: string | undefined
  readonly length: number
}

export interface PythonRun {
  readonly requests: readonly PythonRequest[]
  readonly threads: number
  readonly batchSize: number
}

/** The spec comes first, and then runs. Each chunk gets its receipt before the worker goes on. */
export type ToPython = { readonly spec: PythonSpec } | PythonRun | ChunkReceipt

export interface PythonPayload {
  readonly form: 'bytes' | 'text' | 'json'
  readonly length: number
  readonly head: ReplyHead
}

export type PythonOutcome = { readonly index: number } & (
  | { readonly payload: PythonPayload }
  | { readonly failure: Failure }
)

export type FromPython =
  | Extract<WorkerEvent, { kind: 'log' | 'metric' }>
  | { readonly kind: 'loaded'; readonly usesCores: boolean }
  | { readonly kind: 'error'; readonly message: string; readonly isMemory: boolean }
  | { readonly kind: 'chunk'; readonly index: number; readonly payload: PythonPayload }
  | { readonly kind: 'outcomes'; readonly outcomes: readonly PythonOutcome[] }
  | ({ readonly kind: 'ran'; readonly outcomes: readonly PythonOutcome[] } & BatchTiming)

const lengthsBytes = 8

export function toFrame(message: ToPython, blobs: readonly Uint8Array[] = []): Buffer {
  const head = Buffer.from(JSON.stringify(message))
  const lengths = Buffer.allocUnsafe(lengthsBytes)
  lengths.writeUInt32LE(head.length)
  lengths.writeUInt32LE(sum(blobs.map((blob) => blob.length)), 4)
  return Buffer.concat([lengths, head, ...blobs])
}

/** Gives a function that takes a stream's pieces. That one throws if they are not frames. */
export function frameReader(
  onFrame: (message: FromPython, blob: Buffer) => void,
): (piece: Buffer) => void {
  let pieces: Buffer[] = []
  let held = 0
  let needed = lengthsBytes
  return (piece) => {
    pieces.push(piece)
    held += piece.length
    if (held < needed) return
    let rest = pieces.length === 1 ? piece : Buffer.concat(pieces, held)
    for (needed = lengthsBytes; rest.length >= needed; needed = lengthsBytes) {
      const headEnd = lengthsBytes + rest.readUInt32LE()
      needed = headEnd + rest.readUInt32LE(4)
      if (rest.length < needed) break
      onFrame(
        JSON.parse(rest.toString('utf8', lengthsBytes, headEnd)),
        rest.subarray(headEnd, needed),
      )
      rest = rest.subarray(needed)
    }
    pieces = rest.length === 0 ? [] : [rest]
    held = rest.length
  }
}
