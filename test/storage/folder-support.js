// Two models for the tests of the state folder.
import { modelFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'

const echo =
  'export default { handle: ([{ bytes, body }]) => [body === "grow" ? Buffer.alloc(1e6) : bytes] }'
export const files = { 'a.onnx': affine(), ...modelFolder('echo', { handler: echo }) }
