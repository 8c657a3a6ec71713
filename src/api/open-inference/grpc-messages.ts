// The protocol's messages, and Triton's, with only the fields that are used.
import { type Messages, many, map, one } from '../grpc/service.js'

/** A 64-bit number is decoded as an object, which `String` and `Number` can read. */
type Long = object | number

export type Parameters = Readonly<Record<string, Readonly<Record<string, unknown>> | undefined>>

interface WireTensor {
  readonly name?: string
  readonly datatype?: string
  readonly shape?: readonly Long[]
  readonly parameters?: Parameters
  readonly contents?: Readonly<Record<string, readonly unknown[] | undefined>>
}

export interface InferRequest {
  readonly model_name?: string
  readonly model_version?: string
  readonly id?: string
  readonly parameters?: Parameters
  readonly inputs?: readonly WireTensor[]
  readonly outputs?: readonly Pick<WireTensor, 'name' | 'parameters'>[]
  readonly raw_input_contents?: readonly Uint8Array[]
}

export interface ModelRequest {
  readonly name?: string
  readonly version?: string
}

export interface RepositoryRequest {
  readonly ready?: boolean
  readonly model_name?: string
  readonly parameters?: Parameters
}

const parameters = (id: number) => map(id, 'InferParameter')
const named = { name: one(1), version: one(2) }
const tensorHead = { name: one(1), datatype: one(2), shape: many(3, 'int64') }
const inferHead = { model_name: one(1), model_version: one(2), id: one(3) }

/** In the order of their numbers, from 1. */
export const configDataTypes =
  'BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 STRING'.split(' ')

export const instanceKinds: Readonly<Record<string, number>> = { KIND_GPU: 1, KIND_CPU: 2 }

/** On the wire, an enum is an int32. */
export const openInferenceMessages: Messages = {
  Empty: {},
  Live: { live: one(1, 'bool') },
  Ready: { ready: one(1, 'bool') },
  ServerMetadata: { ...named, extensions: many(3) },
  ModelRequest: named,
  ModelMetadata: {
    name: one(1),
    versions: many(2),
    platform: one(3),
    inputs: many(4, 'TensorMetadata'),
    outputs: many(5, 'TensorMetadata'),
  },
  TensorMetadata: tensorHead,
  InferRequest: {
    ...inferHead,
    parameters: parameters(4),
    inputs: many(5, 'Tensor'),
    outputs: many(6, 'WantedOutput'),
    raw_input_contents: many(7, 'bytes'),
  },
  InferResponse: {
    ...inferHead,
    parameters: parameters(4),
    outputs: many(5, 'Tensor'),
    raw_output_contents: many(6, 'bytes'),
  },
  StreamResponse: { error_message: one(1), infer_response: one(2, 'InferResponse') },
  Tensor: { ...tensorHead, parameters: parameters(4), contents: one(5, 'Contents') },
  WantedOutput: { name: one(1), parameters: parameters(2) },
  InferParameter: {
    bool_param: one(1, 'bool'),
    int64_param: one(2, 'int64'),
    string_param: one(3),
    double_param: one(4, 'double'),
    uint64_param: one(5, 'uint64'),
  },
  Contents: {
    bool_contents: many(1, 'bool'),
    int_contents: many(2, 'int32'),
    int64_contents: many(3, 'int64'),
    uint_contents: many(4, 'uint32'),
    uint64_contents: many(5, 'uint64'),
    fp32_contents: many(6, 'float'),
    fp64_contents: many(7, 'double'),
    bytes_contents: many(8, 'bytes'),
  },
  ConfigResponse: { config: one(1, 'Config') },
  Config: {
    name: one(1),
    platform: one(2),
    max_batch_size: one(4, 'int32'),
    input: many(5, 'ConfigInput'),
    output: many(6, 'ConfigOutput'),
    instance_group: many(7, 'InstanceGroup'),
    dynamic_batching: one(11, 'DynamicBatching'),
  },
  ConfigInput: { name: one(1), data_type: one(2, 'int32'), dims: many(4, 'int64') },
  ConfigOutput: { name: one(1), data_type: one(2, 'int32'), dims: many(3, 'int64') },
  InstanceGroup: { count: one(2, 'int32'), kind: one(4, 'int32') },
  DynamicBatching: { max_queue_delay_microseconds: one(2, 'uint64') },
  StatisticsResponse: { model_stats: many(1, 'Statistics') },
  Statistics: {
    ...named,
    last_inference: one(3, 'uint64'),
    inference_count: one(4, 'uint64'),
    execution_count: one(5, 'uint64'),
    inference_stats: one(6, 'Stages'),
  },
  Stages: {
    success: one(1, 'Duration'),
    fail: one(2, 'Duration'),
    queue: one(3, 'Duration'),
    compute_input: one(4, 'Duration'),
    compute_infer: one(5, 'Duration'),
    compute_output: one(6, 'Duration'),
    cache_hit: one(7, 'Duration'),
    cache_miss: one(8, 'Duration'),
  },
  Duration: { count: one(1, 'uint64'), ns: one(2, 'uint64') },
  IndexRequest: { ready: one(2, 'bool') },
  IndexResponse: { models: many(1, 'IndexEntry') },
  IndexEntry: { ...named, state: one(3), reason: one(4) },
  // Its parameters are of another type than a request's, and only their names count.
  RepositoryRequest: { model_name: one(2), parameters: map(3, 'Empty') },
}
