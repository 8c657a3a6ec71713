// What `decodeAudio` needs of a file format.

import { badRequest } from '../../../src/base/core/errors.js'

export interface Layout {
  readonly sampleRate: number
  readonly channels: number
}

/** A stretch of sound as its headers describe it. `samples` are those of one channel. */
export interface Extent extends Layout {
  readonly samples: number
}

/** A stretch of sound, with a list of samples for each channel. */
export interface Block {
  readonly sampleRate: number
  readonly channelData: readonly Float32Array[]
}

export interface AudioSource {
  /** Reads only headers, so that a file's length is known before it is decoded. */
  measure(): Iterable<Extent>
  /** Each block is small, however well the file is compressed. */
  decode(): Iterable<Block> | AsyncIterable<Block>
}

/** It completes "The WAV file is damaged: ...". */
export class Damage extends Error {}

/** What a decoding library gave, unless it had to skip a part. */
export function intact(
  decoded: Block & { readonly errors: readonly { message: string }[] },
): Block {
  const [error] = decoded.errors
  if (error === undefined) return decoded
  throw new Damage(`the decoder says ${JSON.stringify(error.message)}`)
}

export function unsupported(what: string): Error {
  return badRequest(
    `${what} cannot be read. Convert it to WAV, FLAC, MP3 or Ogg, as with ffmpeg -i FILE out.flac.`,
  )
}
