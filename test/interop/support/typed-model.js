import { encodeModel } from '../../../dist/src/artifacts/onnx/encode.js'

/** y = 2x, with a handler that needs a real TypeScript compiler: an enum, and a `.js` import. */
export const typedModelFiles = {
  'double.onnx': encodeModel({
    inputs: [['x', 'float32', ['N', 2]]],
    outputs: [['y', 'float32', ['N', 2]]],
    nodes: [['Add', ['x', 'x'], ['y']]],
  }),
  'sign.ts': `export enum Sign { Negative = 'negative', Positive = 'positive' }`,
  'handler.ts': `
    import type { Handler } from 'ortserve'
    import { Sign } from './sign.js'

    const handler: Handler<{ values: number[] }> = {
      preprocess: ({ body }) => ({ x: { type: 'float32', data: body.values, dims: [1, 2] } }),
      postprocess({ y }) {
        const sum = (y.data as Float32Array).reduce((a, b) => a + b)
        return { sum, sign: sum < 0 ? Sign.Negative : Sign.Positive }
      },
    }
    export default handler`,
}

/** The arguments of `ortserve serve` for these files. */
export const typedModelArgs = ['double.onnx', '--handler', 'handler.ts', '--extra-files', 'sign.ts']

export async function checkTypedModel(t, server) {
  const { body } = await server.predict('double', { values: [1, -4] })
  t.strictSame(body, { sum: -6, sign: 'negative' }, 'the TypeScript handler answers')
}
