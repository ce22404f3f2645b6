// Turns the outputs of MediaPipe's face detector into boxes in a picture's pixels.

const side = 128;

// The detector has two boxes for each cell of a 16x16 grid, then six for each of an 8x8 one.
const anchors = [[16, 2], [8, 6]].flatMap(([cells, boxes]) =>
  Array.from({ length: cells * cells * boxes }, (_, i) => {
    const cell = Math.floor(i / boxes);
    return [((cell % cells) + 0.5) * (side / cells), (Math.floor(cell / cells) + 0.5) * (side / cells)];
  }),
);

function overlap(a, b) {
  const across = Math.min(a.x + a.width, b.x + b.width) - Math.max(a.x, b.x);
  const down = Math.min(a.y + a.height, b.y + b.height) - Math.max(a.y, b.y);
  const both = Math.max(across, 0) * Math.max(down, 0);
  return both / (a.width * a.height + b.width * b.height - both);
}

export function findFaces(model, picture) {
  const { regressors, classificators } = model.run({ input: picture });
  const scale = Math.max(picture.width, picture.height) / side; // the picture was letterboxed
  const boxes = anchors.map(([anchorX, anchorY], i) => {
    const [x, y, width, height] = regressors.data.subarray(i * regressors.shape[2]);
    return {
      x: (anchorX + x - (width + side) / 2) * scale + picture.width / 2,
      y: (anchorY + y - (height + side) / 2) * scale + picture.height / 2,
      width: width * scale,
      height: height * scale,
      chance: 1 / (1 + Math.exp(-classificators.data[i])),
    };
  });
  const faces = [];
  for (const box of boxes.filter(({ chance }) => chance > 0.5).sort((a, b) => b.chance - a.chance)) {
    if (faces.every((face) => overlap(face, box) < 0.3)) faces.push(box);
  }
  return faces;
}
