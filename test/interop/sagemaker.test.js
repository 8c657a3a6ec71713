import t from 'tap'
import { serve } from '../support/cli.js'
import { modelFolder, tempFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { runChecks } from './support/clients.js'
import { startPlatform } from './support/sagemaker-platform.js'

const attributes = `
  def handle(requests, context):
      name = "X-Amzn-SageMaker-Custom-Attributes"
      for row in range(len(requests or [])):
          context.set_response_header(row, name, context.get_request_header(row, name).upper())
      return requests and [bytes(each["body"])[::-1] for each in requests]`

function container(t, files, env) {
  const cwd = tempFolder(t, files)
  // The variable for the port would also open it to other machines.
  return serve(t, ['--set', 'sagemaker=true'], { cwd, env: { SAGEMAKER_BASE_DIR: cwd, ...env } })
}

t.test("boto3's sagemaker-runtime", async (t) => {
  const single = await container(t, { 'model/model.onnx': affine() })
  const multi = await container(
    t,
    {
      'models/three/model/model.onnx': affine({ scale: 3 }),
      'models/team/five/model/model.onnx': affine({ scale: 5 }),
      'models/broken/model/model.onnx': 'Not a model.',
      ...modelFolder('models/python/model', { python: attributes }),
    },
    { SAGEMAKER_MULTI_MODEL: 'true' },
  )
  await runChecks(t, 'sagemaker_checks.py', { url: await startPlatform(t, { single, multi }) })
  t.ok(await multi.logged(({ targetModel }) => targetModel === 'team/five.tar.gz'))
})
