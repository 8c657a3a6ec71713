// `ortserve/kit`: what the built-in handlers use, for a user's own. See docs/handlers.md.
// Each part imports its libraries on first use, so a handler pays only for what it calls.
import { badRequest as rejection } from '../../src/base/core/errors.js'
import type { HandlerContext } from '../../src/base/core/handler.js'
import type { TensorInputs, Tensors } from '../../src/base/core/tensor.js'
import type { DecodeAudioOptions } from '../shared/audio/decode.js'
import { settingsIn } from './settings.js'

export type * from '../../src/base/core/handler.js'
export type { Tensor, TensorInput, TensorInputs, Tensors } from '../../src/base/core/tensor.js'
export * from './image.js'
export * from './text.js'

/** An error that gives the client 400 and this message. */
export function badRequest(message: string): Error {
  return rejection(message)
}

/** Decodes WAV, FLAC, MP3 or Ogg to one channel at `sampleRate`, with full scale at 1. */
export async function decodeAudio(
  bytes: Uint8Array,
  options: DecodeAudioOptions,
): Promise<Float32Array> {
  return (await import('../shared/audio/decode.js')).decodeAudio(bytes, { ...options })
}

export interface Classifier {
  /** The probability of each label, likeliest first, from the outputs for one input. */
  classify(outputs: Tensors): Map<string, number>
}

/** Reads the model's labels, and runs it on `samples` to learn whether its scores are logits. */
export async function loadClassifier(
  context: HandlerContext,
  samples: readonly TensorInputs[],
): Promise<Classifier> {
  const shared = await import('../shared/classification/classifier.js')
  const settings = await settingsIn(context, shared.classifierSchema)
  const { classify } = await shared.loadClassifier(context, settings, samples)
  return { classify }
}
