// One gRPC call, by the .proto files in TorchServe's jar and not by ours.
import { join } from 'node:path'
import { credentials, loadPackageDefinition, Metadata, status } from '@grpc/grpc-js'
import { loadSync } from '@grpc/proto-loader'
import { tempFolder } from '../../support/files.js'
import { run } from '../support/programs.js'
import { referencePython } from '../support/python.js'
import { readBody } from './body.js'

const protoFiles = ['inference.proto', 'management.proto', 'open_inference_grpc.proto']

const extract = `
import pathlib, sys, ts, zipfile
jar = zipfile.ZipFile(pathlib.Path(ts.__file__).parent / "frontend/model-server.jar")
jar.extractall(sys.argv[1], [name for name in jar.namelist() if name.endswith(".proto")])`

/** The client classes of TorchServe's three services. */
export async function loadServices(t) {
  const folder = tempFolder(t)
  await run(await referencePython(), ['-c', extract, folder])
  const definitions = loadSync(
    protoFiles.map((file) => join(folder, file)),
    { includeDirs: [folder], keepCase: true, longs: Number },
  )
  const { grpc } = loadPackageDefinition(definitions).org.pytorch.serve
  return {
    inference: grpc.inference.InferenceAPIsService,
    management: grpc.management.ManagementAPIsService,
    open: grpc.openinference.GRPCInferenceService,
  }
}

/** A message in which bytes, and the strings that hold a whole body, are read as bodies. */
function readMessage(value, field) {
  if (Buffer.isBuffer(value) || field === 'health' || field === 'msg') {
    return readBody(Buffer.from(value))
  }
  if (typeof value !== 'object') return value
  if (Array.isArray(value)) return value.map((item) => readMessage(item))
  // In proto3, empty bytes are the same as none.
  const fields = Object.entries(value).filter(
    ([, item]) => !Buffer.isBuffer(item) || item.length > 0,
  )
  return Object.fromEntries(fields.map(([key, item]) => [key, readMessage(item, key)]))
}

/**
 * Resolves with the status code, its details and the messages. For a two-way stream, `request` is a
 * list, and each is sent once the one before has `replies` answers.
 */
export function grpcCall(Service, port, method, request, { authorization, replies = 1, signal }) {
  const client = new Service(`127.0.0.1:${port}`, credentials.createInsecure(), {
    'grpc.enable_http_proxy': 0,
  })
  const metadata = new Metadata()
  if (authorization) metadata.set('authorization', authorization)
  const messages = []
  const keep = (message) => message && messages.push(readMessage(message))

  const { requestStream, responseStream } = Service.service[method]
  let call
  if (requestStream) {
    const waiting = [...request]
    const sendNext = () => (waiting.length > 0 ? call.write(waiting.shift()) : call.end())
    call = client[method](metadata)
    call.on('data', (message) => keep(message) % replies === 0 && sendNext())
    sendNext()
  } else if (responseStream) {
    call = client[method](request, metadata).on('data', keep)
  } else {
    call = client[method](request, metadata, (_, message) => keep(message))
  }
  signal.addEventListener('abort', () => call.cancel())

  return new Promise((resolve) => {
    // The status says the same.
    call.on('error', () => {})
    call.on('status', ({ code, details }) => {
      const outcome = signal.aborted
        ? { failure: 'no answer' }
        : { code: status[code], ...(code !== status.OK && { details }) }
      // Messages that came with the status are still to be read.
      setImmediate(() => resolve({ ...outcome, messages }))
    })
  }).finally(() => client.close())
}
