import type { Messages } from './service.js'

export interface PredictionsRequest {
  readonly model_name?: string
  readonly model_version?: string
  /** An entry that was sent without its value is decoded as an empty list. */
  readonly input?: Readonly<Record<string, Uint8Array | readonly never[]>>
  readonly sequence_id?: string
}

/** The last three stand for Google's, with only the fields that are used. */
export const inferenceMessages: Messages = {
  Empty: {},
  TorchServeHealthResponse: { health: { id: 1, type: 'string' } },
  PredictionsRequest: {
    model_name: { id: 1, type: 'string' },
    model_version: { id: 2, type: 'string' },
    input: { id: 3, keyType: 'string', type: 'bytes' },
    sequence_id: { id: 4, type: 'string' },
  },
  PredictionResponse: {
    prediction: { id: 1, type: 'bytes' },
    status: { id: 3, type: 'Status' },
  },
  Status: {
    code: { id: 1, type: 'int32' },
    message: { id: 2, type: 'string' },
    details: { id: 3, rule: 'repeated', type: 'AnyErrorInfo' },
  },
  // An Any holds its message as bytes, which on the wire is the same as holding the message.
  AnyErrorInfo: {
    type_url: { id: 1, type: 'string' },
    value: { id: 2, type: 'ErrorInfo' },
  },
  ErrorInfo: {
    reason: { id: 1, type: 'string' },
    metadata: { id: 3, keyType: 'string', type: 'string' },
  },
}
