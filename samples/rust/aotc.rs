//! A safe wrapper over as much of <aotc/aotc.h> as a model with one float32 input and one float32
//! output needs. bindgen can write the declarations for all of it.

use std::ffi::{c_void, CStr, CString};
use std::os::{raw::c_char, unix::ffi::OsStrExt};
use std::{path::Path, ptr, slice};

#[repr(C)]
#[derive(PartialEq)]
struct DType {
    code: u8,
    bits: u8,
    lanes: u16,
}

#[repr(C)]
struct Device {
    kind: i32,
    id: i32,
}

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: Device,
    ndim: i32,
    dtype: DType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Argument {
    name: *const c_char,
    tensor: Tensor,
    flags: u64,
}

const FLOAT32: DType = DType { code: 2, bits: 32, lanes: 1 };
const CPU: Device = Device { kind: 1, id: 0 };

type Handle = *mut c_void;

#[link(name = "aotc")]
extern "C" {
    fn aotc_error_message(error: Handle) -> *const c_char;
    fn aotc_error_free(error: Handle);
    fn aotc_buffer_tensor(buffer: Handle) -> *const Tensor;
    fn aotc_buffer_free(buffer: Handle);
    fn aotc_model_load(path: *const c_char, options: *const c_void, model: *mut Handle) -> Handle;
    fn aotc_model_free(model: Handle);
    fn aotc_model_run(
        model: Handle,
        inputs: *const Argument,
        input_count: usize,
        options: *const c_void,
        outputs: *mut Handle,
        output_count: usize,
    ) -> Handle;
}

/// Takes over an error that the library returned, if there is one.
unsafe fn check(error: Handle) -> Result<(), String> {
    if error.is_null() {
        return Ok(());
    }
    let message = CStr::from_ptr(aotc_error_message(error)).to_string_lossy().into_owned();
    aotc_error_free(error);
    Err(message)
}

pub struct Model(Handle);

// Any thread may call a model, and several may at once.
unsafe impl Send for Model {}
unsafe impl Sync for Model {}

impl Model {
    /// An artifact is code: load only what you would trust as a library.
    pub fn load(path: &Path) -> Result<Model, String> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        let mut model = ptr::null_mut();
        unsafe { check(aotc_model_load(path.as_ptr(), ptr::null(), &mut model))? };
        Ok(Model(model))
    }

    /// `values` are in row-major order.
    pub fn run(&self, values: &[f32], shape: &[i64]) -> Result<Output, String> {
        let count = shape.iter().try_fold(1_i64, |count, &size| count.checked_mul(size));
        if count != Some(values.len() as i64) {
            return Err(format!("{} values do not have the shape {shape:?}", values.len()));
        }
        let tensor = Tensor {
            data: values.as_ptr() as *mut c_void,
            device: CPU,
            ndim: shape.len() as i32,
            dtype: FLOAT32,
            shape: shape.as_ptr(),
            strides: ptr::null(),
            byte_offset: 0,
        };
        // Without the flag AOTC_WRITABLE, the library never writes to the values.
        let input = Argument { name: ptr::null(), tensor, flags: 0 };
        let mut output = ptr::null_mut();
        unsafe { check(aotc_model_run(self.0, &input, 1, ptr::null(), &mut output, 1))? };
        Ok(Output(output))
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        unsafe { aotc_model_free(self.0) }
    }
}

/// It may outlive its model.
pub struct Output(Handle);

impl Output {
    /// The elements, with their dimensions in the order that PyTorch gave them in memory.
    pub fn values(&self) -> Result<&[f32], String> {
        let tensor = unsafe { &*aotc_buffer_tensor(self.0) };
        if tensor.dtype != FLOAT32 {
            return Err("the output is not float32".to_string());
        }
        let size = |d| unsafe { *tensor.shape.add(d) as usize };
        match (0..tensor.ndim as usize).map(size).product() {
            0 => Ok(&[]),
            count => Ok(unsafe { slice::from_raw_parts(tensor.data as *const f32, count) }),
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        unsafe { aotc_buffer_free(self.0) }
    }
}
