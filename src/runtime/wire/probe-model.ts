/** An ONNX model for trying out providers: y = MatMul(x, x), for a float32 x of shape [N, N]. */
export const probeModel: Buffer = Buffer.from(
  'CAo6SAoRCgF4CgF4EgF5IgZNYXRNdWwSBWdyYXBoWhUKAXgSEAoOCAESCgoDEgFOCgMSAU5iFQoBeRIQCg4IARIKCgMSAU4KAxIBTkICEBE=',
  'base64',
)
