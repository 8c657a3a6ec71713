import { join } from 'node:path'
import t from 'tap'
import { largestDifference } from '../handlers/support/serve-models.js'
import { serve, set } from '../support/cli.js'
import { referenceEnvironment, referencePython, runReference } from './support/python.js'

t.test("TorchScript weights run with TorchServe's handler on the newest PyTorch", async (t) => {
  const { folder, expected } = await runReference(t, 'torchscript.py')
  const settings = [`python=${await referencePython()}`, 'default_workers_per_model=1']
  const server = await serve(t, [join(folder, 'scripted.mar'), ...set(...settings)], {
    env: referenceEnvironment,
  })
  const { status, text } = await server.predict('scripted', expected.image)
  t.equal(status, 200, 'it answers', { text })
  // The labels are indices, so parsing puts them in order.
  t.ok(largestDifference(Object.values(JSON.parse(text)), expected.shares) < 1e-6)
})
